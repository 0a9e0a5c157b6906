site_name: nnboost
use_directory_urls: false # so that the pages can be read from the disk
theme:
  name: readthedocs
  highlightjs: false # it would come from the network
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
watch: [README.md, nnboost]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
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
            docstring_section_style: list
            extensions: ["docs/hooks.py:DoctestSections", "docs/hooks.py:RuntimeSignatures"]
            filters: ["!^_"]
            heading_level: 1
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - coming-from-lightgbm.md
  - Manual:
      - data.md
      - objectives.md
      - beyond-trees.md
      - forecasting.md
      - examining.md
      - tuning.md
      - leaderboard.md
      - command-line.md
      - serving.md
      - model-files.md
      - scale.md
  - Background:
      - methods.md
      - resfgb.md
      - performance.md
      - architecture.md
  - Reference: # the last section: docs/hooks.py adds a page for each public name
      - parameters.md
