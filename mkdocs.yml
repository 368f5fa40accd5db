site_name: jaxcap
theme: readthedocs
strict: true
validation:
  omitted_files: warn
  anchors: warn

nav:
  - index.md
  - Tutorial: tutorial.md
  - Glossary: glossary.md
  - Rules: rules.md
  - Sweeps: sweeps.md
  - Running experiments: running.md
  - Learning curves: learning.md
  - Regression: regression.md
  - Potentials and gradients: gradients.md
  - Capacity and your own data: capacity.md
  - Manifold capacity: manifolds.md
  - Decoding and abstraction: recordings.md
  - Weights of ±1: binary.md
  - Theory: theory.md
  - Associative memories: memories.md
  - Networks that grow: networks.md
  - Online learning: online.md
  - scikit-learn: scikit-learn.md
  - The papers: papers.md
  - Hyper-ridges: hyper-ridges.md
  - Performance: performance.md
  - Architecture: architecture.md
  - API reference: reference.md

hooks: [docs/notebooks.py]
exclude_docs: "*.py"

markdown_extensions: [pycon, tables, fenced_code]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true  # a rule gets its public signature from its decorator
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
            docstring_options: {warnings: false}  # one entry of Args may name several
