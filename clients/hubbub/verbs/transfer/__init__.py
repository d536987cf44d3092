"""`export` and `import_log`, in `exporting` and `importing`, and the formats that they use."""
