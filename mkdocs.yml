site_name: jaxlik
site_dir: build/site
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            members_order: source
            filters: ["!^_"]
validation:
  links:
    not_found: info  # the examples lie outside the site; the tests check every link
nav:
  - index.md
  - Models: [models.md, data.md, families.md, censoring.md, random-effects.md, series.md, incomplete.md]
  - Results: [verdicts.md, inference.md, predictions.md, resampling.md, posterior.md, saving.md]
  - At scale: [many.md, scale.md, runtime.md, performance.md]
  - Reference: [examples.md, coming-from.md, api.md, architecture.md]
