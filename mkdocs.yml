site_name: keras_attn
site_description: Transformer layers and models for Keras 3
repo_url: !ENV [REPO_URL, null]  # The notebooks then install from there.
edit_uri: ""
strict: true
use_directory_urls: false  # So that the pages also open from a folder.
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
exclude_docs: "*.py\n__pycache__/"
hooks: [docs/generate/hooks.py]
extra_css: [style.css]

theme:
  name: material
  font: false
  icon: {logo: material/eye-outline}
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.tabs, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      primary: indigo
      toggle: {icon: material/weather-night, name: Dark}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: indigo
      toggle: {icon: material/weather-sunny, name: Light}

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            extensions: [docs/generate/docstrings.py]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_overloads: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            line_length: 80

nav:
  - Start:
      - index.md
      - install.md
      - models.md
      - coming-from.md
  - Tutorials:
      - tutorials/index.md
      - tutorials/classify_a_dataframe.md
      - tutorials/bert.md
      - tutorials/semantic_search.md
      - tutorials/vit.md
      - tutorials/translator.md
      - tutorials/gpt.md
      - tutorials/layers_in_your_model.md
      - tutorials/time_series.md
      - tutorials/attention_by_hand.md
      - tutorials/transformer_against_lstm.md
      - tutorials/long_sequences.md
      - tutorials/devices_resuming_export.md
  - Guides:
      - zoo.md
      - fine-tuning.md
      - data.md
      - translation.md
      - generation.md
      - speech.md
      - layers.md
      - own-parts.md
      - long-inputs.md
      - pictures.md
      - accelerators.md
      - training-at-scale.md
      - export.md
      - savedmodel.md
      - command-line.md
  - Reference:
      - reference.md
      - keras_attn:
          - reference/layers.md
          - reference/functions.md
          - reference/decoding.md
          - reference/training.md
          - reference/plots.md
      - zoo:
          - reference/load.md
          - reference/encoders.md
          - reference/translators.md
          - reference/language-models.md
          - reference/speech.md
          - reference/vision.md
          - reference/data.md
          - reference/results.md
      - file-formats.md
      - checkpoints.md
      - kernels.md
      - distribution.md
  - About:
      - results.md
      - performance.md
      - changelog.md
      - contributing.md
      - architecture.md
