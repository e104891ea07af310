# `mkdocs serve` shows the manual, and `mkdocs build` writes it to site/. Both need the `docs` extra.
site_name: stablemix
site_description: Plans for average-reward MDPs that give up a little reward to settle much sooner.
use_directory_urls: false # so that the pages open from a folder, with no server

theme:
  name: material
  font: false # web fonts would come from another host
  icon:
    logo: material/sine-wave
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - toc.follow

extra_css:
  - site.css

# scripts/site_hooks.py adds any page that is not listed here.
nav:
  - Home: index.md
  - Tutorials:
      - tutorials/engineer.md
      - tutorials/researcher.md
  - How to:
      - guide.md
      - recovery.md
      - models.md
      - time.md
      - environments.md
      - unknown-models.md
      - rollouts.md
      - compare.md
  - Reference:
      - api.md
      - method.md
      - results.md
      - accuracy.md
      - performance.md
      - architecture.md
      - bibliography.md

hooks:
  - scripts/site_hooks.py

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            extensions: [scripts/site_docstrings.py]
            filters:
              - "!^_"
              # These serve the package's own layers.
              - "!^(on|core|uniformised|recovery|around|holds_observations|require_steps|policy_array|with_period)$"
              - "!^(provenance|from_provenance|name_state|name_pair)$"
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            line_length: 88
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
