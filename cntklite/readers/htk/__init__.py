"""The feature files, scripts and master label files of HTK."""
