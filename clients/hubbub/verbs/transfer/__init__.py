"""The files that `export` writes and `import` reads. Nothing here talks to a broker."""
