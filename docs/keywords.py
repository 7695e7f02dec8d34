"""A griffe extension that lists `**options: Unpack[...]` as keywords with types and defaults.

Griffe's own `unpack_typeddict` gives no defaults, and leaves out inherited keys.
"""

import inspect

import griffe


class Keywords(griffe.Extension):
    def on_function(self, *, func: griffe.Function, **_: object) -> None:
        rest = [*func.parameters][-1:]
        if not rest or not str(rest[0].annotation).startswith("Unpack["):
            return
        keywords = func.modules_collection[rest[0].annotation.slice.canonical_path]
        del func.parameters[rest[0].name]
        for name, shown in inspect.signature(griffe.dynamic_import(func.path)).parameters.items():
            if name not in func.parameters:
                func.parameters[name] = griffe.Parameter(
                    name,
                    annotation=keywords.all_members[name].annotation,
                    kind=griffe.ParameterKind.keyword_only,
                    default="..." if shown.default is ... else repr(shown.default),
                )
