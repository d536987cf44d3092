"""The watch page: a web server on loopback that is one more client of the broker."""
