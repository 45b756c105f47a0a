# The manual as a website: `./run python -m mkdocs serve`.
site_name: filmfed
site_description: Differentially private federated fine-tuning of pretrained image models
strict: true
use_directory_urls: false

# This folder links to the repository's files, so that the same relative links work in both places.
docs_dir: website
site_dir: build/site
exclude_docs: |
  __pycache__/
  *.egg-info/
  *.html
  /src/filmfed/centralized/
  /src/filmfed/fl/
  /src/filmfed/flags/
  /src/filmfed/models/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false # It would come from a server, so Pygments colours the code instead.
extra_css: [tables.css]

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      slugify: !!python/name:markdown.extensions.toc.slugify_unicode # Keeps ε, as GitHub does.

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false # Reading the source is enough, and needs no TensorFlow.
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_"]
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false

nav:
  - README.md
  - Tutorials:
      - docs/tutorials/photos.md
      - docs/tutorials/table.md
      - docs/tutorials/idea.md
  - Training:
      - docs/data.md
      - docs/auto.md
      - docs/federated.md
      - docs/few_shot.md
      - docs/self_supervised.md
      - docs/models.md
      - docs/run_folders.md
      - docs/hardware.md
  - Privacy:
      - docs/guarantee.md
      - docs/planning.md
      - docs/attacks.md
  - Research:
      - docs/library.md
      - docs/reports.md
      - docs/papers.md
      - docs/measurements.md
  - Reference:
      - docs/glossary.md
      - docs/flags.md
      - filmfed.fl: api/fl.md
      - filmfed.centralized: api/centralized.md
      - filmfed.imagesets: api/imagesets.md
      - filmfed.models: api/models.md
      - filmfed.privacy: api/privacy.md
      - filmfed.reports: api/reports.md
  - The project:
      - BUILD_NOTES.md
      - CONTRIBUTING.md
      - docs/architecture.md
      - CHANGELOG.md
