site_name: sketchcore
site_dir: build/site
use_directory_urls: false

theme:
  font: false # The site loads nothing from another host.
  features: [navigation.sections, content.code.copy]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., workers, service]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            filters: ["!^_", "!^model_"]
            heading_level: 3
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - index.md
  - Tutorials: [tutorial-dashboard.md, tutorial-study.md, tutorial-model.md]
  - Jobs:
      - reading.md
      - specs.md
      - pushing.md
      - counting.md
      - questions.md
      - models.md
      - refining.md
      - comparing.md
      - monitoring.md
      - privacy.md
  - Interfaces: [page.md, cli.md, python.md, http.md]
  - operations.md
  - figures.md
  - Reference:
      - reference.md
      - reference/python.md
      - reference/commands.md
      - reference/routes.md
      - file-format.md
      - architecture.md
