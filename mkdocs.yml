# The manual as a searchable site. `./dev docs` builds it.
site_name: Lanewise
site_dir: build/site
use_directory_urls: false
strict: true
hooks: [docs/site/hooks.py]
watch: [README.md, CHANGELOG.md, tutorials]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# Paths are those of the repository. A notebook's page has its path, followed by .md.
nav:
  - README.md
  - Getting started:
      - docs/python.md
      - docs/coming-from.md
      - tutorials/README.md
  - Computes:
      - docs/language.md
      - docs/scans.md
      - docs/math.md
  - Schedules:
      - docs/primitives.md
      - docs/matrix.md
      - docs/attention.md
      - docs/recipes.md
      - docs/tuning.md
      - docs/report.md
      - docs/simulate.md
  - Running kernels:
      - docs/calling.md
      - docs/pytorch.md
      - docs/deployment.md
  - Targets:
      - docs/targets.md
      - docs/cuda.md
      - docs/rocm.md
      - docs/opencl.md
  - Performance:
      - docs/performance.md
      - docs/figures/workloads.md
  - Reference:
      - docs/api.md
      - Python API: api/python.md
      - C++ API: api/cpp/namespacelanewise.html
      - CHANGELOG.md
  - Contributing:
      - docs/architecture.md
      - docs/development.md
