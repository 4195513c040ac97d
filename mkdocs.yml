# The manual as a site. Run tools/site.
site_name: rowmap
site_description: A memory-mapped columnar dataset cache for machine learning
site_dir: target/site
use_directory_urls: false
hooks: [tools/site_hooks.py]
watch: [README.md, CHANGELOG.md, python/rowmap]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # so that a page fetches nothing from another host
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }

extra_css: [site.css]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that GitHub and GitLab make.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search:
      separator: '[\s\-,:!=\[\]()"`/.]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false
            docstring_options: { warnings: false, warn_unknown_params: false }
            docstring_section_style: list
            filters: ["!^_"]
            line_length: 90
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - installing.md
  - Recipes:
      - Overview: recipes/README.md
      - Image classification: recipes/image-classification.md
      - recipes/segmentation.md
      - recipes/detection.md
      - recipes/chat-fine-tuning.md
      - recipes/pretraining.md
      - recipes/click-log.md
      - recipes/time-series.md
      - recipes/bucket.md
      - recipes/lightning.md
      - recipes/hugging-face-trainer.md
      - recipes/jax.md
      - Coming from:
          - Hugging Face datasets: from-datasets.md
          - A torch DataLoader: from-dataloader.md
          - MXNet: mxnet.md
  - Ingest:
      - sources.md
      - sources-text.md
      - sources-tables.md
      - sources-images.md
      - sources-joins.md
      - sources-archives.md
      - sources-tools.md
      - sources-programs.md
      - categories.md
      - nested.md
      - Downloads: downloads.md
      - updating.md
  - Prepare:
      - reading.md
      - views.md
      - splits.md
      - curating.md
      - tags.md
      - deriving.md
      - added-columns.md
      - querying.md
      - export.md
      - stats.md
      - contact-sheets.md
      - notebooks.md
  - Load:
      - loading.md
      - samplers.md
      - transforms.md
      - image-transforms.md
      - image-files.md
      - augmentation.md
      - masks-and-views.md
      - your-own-code.md
      - sequences.md
      - packing.md
      - mixtures.md
      - series.md
  - Train:
      - pytorch.md
      - trainers.md
      - frameworks.md
      - gpu.md
      - metrics.md
  - Operate:
      - command.md
      - scaling.md
      - object-stores.md
      - object-stores-writing.md
      - parquet-store.md
      - file-systems.md
      - ray.md
      - performance.md
      - integrity.md
      - diff.md
      - stopping.md
  - Python API:
      - rowmap: api/rowmap.md
      - rowmap.transforms: api/transforms.md
      - rowmap.torch: api/torch.md
      - rowmap.metrics: api/metrics.md
      - rowmap.ray: api/ray.md
      - rowmap.mxnet: api/mxnet.md
  - Rust: rust.md
  - Project:
      - CHANGELOG.md
      - compatibility.md
      - benchmarks.md
      - development.md
      - fault-tests.md
      - ARCHITECTURE.md
      - format-spec.md
