"""Exported models with a part changed."""

from oml_pg.scoring.predictor import Predictor
from oml_pg.versions.export import pack, unpack


def altered(source, path, change_document=lambda document: None, change_model=lambda model: model):
    document, blobs = unpack(source)
    document["format"] = 1
    change_document(document)
    path.write_bytes(
        pack(document, {"final": change_model(Predictor.from_blob(blobs["final"])).to_blob()})
    )
    return path
