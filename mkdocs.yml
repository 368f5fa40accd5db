site_name: jaxcap
theme: readthedocs
strict: true
validation:
  omitted_files: warn
  anchors: warn

nav:
  - index.md
  - First steps: [tutorial.md, glossary.md]
  - The two papers: [papers.md, hyper-ridges.md]
  - Rules and experiments: [rules.md, sweeps.md, running.md, scikit-learn.md]
  - Learning curves: [learning.md, regression.md, online.md]
  - Theory and gradients: [theory.md, gradients.md]
  - Capacity: [capacity.md, binary.md]
  - Recordings and layers: [manifolds.md, recordings.md]
  - Networks: [memories.md, networks.md]
  - jaxcap itself: [performance.md, architecture.md]

hooks: [docs/notebooks.py, docs/reference.py]
extra_css: [tables.css]
exclude_docs: "*.py"

markdown_extensions: [attr_list, fenced_code, tables]
