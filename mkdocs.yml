site_name: oml_pg
site_description: AutoML for PostgreSQL, from a table to a model that scores in SQL
site_dir: build/site
exclude_docs: "*.py*"

theme:
  name: material
  font: false # The site then loads nothing from other hosts.
  features: [navigation.tabs, content.code.copy, search.highlight]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            extensions: [docs/keywords.py]
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

validation:
  omitted_files: warn
  anchors: warn

nav:
  - Start: [index.md, tutorial.md]
  - How-to guides:
      - guides/load-data.md
      - guides/columns.md
      - guides/train.md
      - guides/related-tables.md
      - guides/forecast.md
      - guides/validate.md
      - guides/compare.md
      - guides/decide.md
      - guides/explain.md
      - guides/inspect.md
      - guides/prediction-intervals.md
      - guides/report.md
      - guides/score.md
      - guides/deploy.md
      - guides/retrain.md
      - guides/monitor.md
      - guides/dbt.md
      - guides/orchestrate.md
      - guides/privileges.md
      - guides/operations.md
      - guides/web-interface.md
      - guides/cluster.md
      - guides/anomalies.md
      - guides/pipelines.md
      - guides/register.md
      - guides/own-algorithm.md
      - guides/dask.md
      - guides/oml4py.md
  - Reference:
      - reference/options.md
      - reference/sql.md
      - Python:
          - reference/python.md
          - reference/api/training.md
          - reference/api/models.md
          - reference/api/jobs.md
          - reference/api/data.md
          - reference/api/oml4py.md
          - reference/api/extending.md
          - reference/api/errors.md
      - Data: [reference/files.md, reference/columns.md, reference/frames.md]
      - Training:
          - reference/algorithms.md
          - reference/related-tables.md
          - reference/outcomes.md
          - reference/forecasts.md
          - reference/spaces.md
          - reference/validation.md
          - reference/explanations.md
          - reference/report.md
          - reference/anomalies.md
          - reference/registering.md
          - reference/model-classes.md
          - reference/automl.md
      - Running:
          - reference/score-tables.md
          - reference/related-scoring.md
          - reference/decisions.md
          - reference/versions.md
          - reference/performance.md
          - reference/drift.md
          - reference/jobs.md
          - reference/security.md
          - reference/resources.md
          - reference/web-interface.md
          - reference/dask.md
  - Troubleshooting: troubleshooting.md
  - Design notes:
      - architecture.md
      - design/sql-scoring.md
      - design/random-machines.md
      - benchmarks.md
      - contributing.md
