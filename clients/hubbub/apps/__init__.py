"""The programs that are built on the library. Nothing outside this folder imports them."""
