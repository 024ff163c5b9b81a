# `pre-commit install` runs the lint session before each commit. noxfile.py pins the tools.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff and import-linter
        language: python
        additional_dependencies: [nox]
        entry: nox --reuse-existing-virtualenvs --session lint
        types_or: [python, toml]
        pass_filenames: false
