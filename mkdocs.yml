site_name: activecli
site_description: Drive the coding-agent CLIs that you already have, from Python.
hooks: [scripts/site_hooks.py]
watch: [src, README.md, CHANGELOG.md, CONTRIBUTING.md]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

# With --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [unpack_typeddict]
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list

nav:
  - Home: README.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/ci.md
      - guides/batch.md
      - guides/web.md
      - guides/notebook.md
      - guides/fixes.md
      - guides/confine.md
  - Reference:
      - commands.md
      - typed.md
      - events.md
      - permissions.md
      - errors.md
      - conversations.md
      - checkpoints.md
      - batch.md
      - batch-files.md
      - pool.md
      - client.md
      - processes.md
      - security.md
  - Places:
      - places.md
      - sandbox.md
      - ssh.md
      - container.md
      - network.md
  - CLIs:
      - providers.md
      - claude.md
      - claude-toolkit.md
      - codex.md
      - gemini.md
      - opencode.md
      - copilot.md
      - qwen.md
      - acp.md
      - adding-a-cli.md
  - Tools:
      - terminal.md
      - frameworks.md
      - observability.md
      - testing.md
      - migrating.md
  - API:
      - api/index.md
      - api/commands.md
      - api/providers.md
      - api/events.md
      - api/results.md
      - api/errors.md
      - api/batch.md
      - api/client.md
      - api/places.md
      - api/integrations.md
      - api/claude.md
      - api/host.md
      - api/testing.md
      - api/adapter.md
  - Project:
      - benchmarks.md
      - CHANGELOG.md
      - CONTRIBUTING.md
      - architecture.md
