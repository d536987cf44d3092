import sys

try:
    from bench.cli import main
except ModuleNotFoundError as error:
    sys.exit(f"the benchmark needs {error.name}: run `pip install '.[bench]'`, or `make bench`")

main(prog_name="python -m bench")
