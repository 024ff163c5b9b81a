# `nox -s docs` builds the manual into build/manual.
site_name: tensordict
site_description: A nested dict of arrays that behaves like one array, on NumPy, PyTorch, JAX and CuPy.
docs_dir: build/pages # Written by docs/theme/pages.py.
site_dir: build/manual
use_directory_urls: false # So that the built files work without a server.
extra_css: [theme/extra.css]

validation:
  invalid_links: true
  invalid_link_anchors: true

theme:
  font: false
  icon: {logo: material/table-large}
  features: [navigation.sections, navigation.tabs, navigation.footer, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., backends]
          options:
            preload_modules: [tensordict_torch]
            extensions: [docs/theme/docstrings.py]
            docstring_options: {warn_missing_types: false} # Those of **options have none.
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            overloads_only: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            line_length: 88

nav:
  - Manual:
      - Overview: index.md
      - first-steps.md
      - changelog.md
      - Recipes:
          - All recipes: recipes/index.md
          - recipes/tokenizer_batches.md
          - recipes/gymnasium_buffer.md
          - recipes/flax_training.md
          - recipes/distributed_training.md
          - recipes/torchrl_project.md
          - recipes/dataframes.md
      - Containers:
          - indexing.md
          - containers.md
          - maths.md
          - non-tensor.md
          - variable-size.md
          - ragged.md
          - batching.md
          - packing.md
          - specs.md
          - records.md
          - routing.md
      - Frameworks:
          - backends.md
          - func.md
          - random.md
          - jax.md
          - torch.md
          - probabilistic.md
          - gpu.md
      - Files:
          - storage.md
          - corpora.md
          - formats.md
          - tables.md
          - urls.md
      - Speed and scale:
          - fused.md
          - scaling.md
          - threads.md
          - distributed.md
          - performance.md
      - From PyTorch's tensordict:
          - Migrating: migration.md
          - clients.md
          - coverage.md
  - Extending:
      - libraries.md
      - new-backend.md
      - store-format.md
      - architecture.md
  - API reference:
      - api/index.md
      - api/keys.md
      - api/shapes.md
      - api/maths.md
      - api/conversions.md
      - api/files.md
      - api/functions.md
      - api/modules.md
      - api/backend.md
