# Silences what headless Chromium calls unasked. It allows nothing.
# Source: the refusals in runs of Debian's Chromium 156, the longest of 400 seconds.
ignore:
  - accounts.google.com
  - clients2.google.com
  - optimizationguide-pa.googleapis.com
  - redirector.gvt1.com
  - safebrowsing.googleapis.com
  - update.googleapis.com
