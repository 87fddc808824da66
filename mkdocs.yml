site_name: densiflow
# This folder holds symbolic links to the pages and to the files that they link to.
# So a relative link works alike in the repository and on the site.
docs_dir: manual
exclude_docs: __pycache__/
use_directory_urls: false

theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another site.

extra_css: [tables.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start here:
      - What densiflow is: README.md
      - From a CSV to a deployment: docs/walkthrough.md
      - docs/local-kafka.md
      - docs/view.md
  - Guides:
      - docs/guides/fleet.md
      - docs/guides/machine.md
      - docs/guides/seasons.md
      - docs/derived.md
      - docs/incidents.md
      - docs/backtests.md
      - docs/sql.md
      - docs/deployment.md
      - docs/clusters.md
      - docs/security.md
      - docs/operations.md
      - docs/webhook.md
  - Reference:
      - docs/settings.md
      - docs/commands.md
      - docs/formats.md
      - docs/files.md
      - docs/records.md
      - docs/metrics.md
      - docs/python-api.md
      - CHANGELOG.md
  - How it works:
      - docs/windows.md
      - docs/density.md
      - docs/similarity.md
      - docs/groups.md
      - docs/alerts.md
      - docs/alerts-method.md
      - docs/history.md
      - docs/architecture.md
      - docs/performance.md
      - CONTRIBUTING.md
