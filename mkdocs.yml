site_name: rubricgate
strict: true
hooks: [.ci/docs_hooks.py]
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            separate_signature: true
            inherited_members: true
            members_order: source
            filters: ["!^_"]
            docstring_options: {warn_missing_types: false}
validation:
  nav: {omitted_files: warn}
  links: {anchors: warn}
nav:
  - index.md
  - Guides:
      - guard-a-function.md
      - guard-a-rag-agent.md
      - guard-a-tool-using-agent.md
  - In production:
      - roll-out.md
      - prove-the-bad-share.md
      - ci.md
      - review.md
      - production.md
  - Frameworks:
      - integrations.md
      - pydantic-ai.md
      - langchain.md
      - openai-agents.md
      - adk.md
      - sdks.md
      - add-a-framework.md
  - Reference:
      - rubrics.md
      - gating.md
      - stages.md
      - checks.md
      - meaning.md
      - judge.md
      - rubric-files.md
      - streaming.md
      - cli.md
      - statistics.md
      - web.md
      - logs.md
      - api.md
      - glossary.md
      - stability.md
      - changelog.md
  - Benchmarks:
      - benchmarks.md
      - benchmarks/gate.md
      - benchmarks/checks.md
      - benchmarks/store.md
      - benchmarks/web.md
      - benchmarks/statistics.md
  - Maintainers:
      - architecture.md
      - contributing.md
