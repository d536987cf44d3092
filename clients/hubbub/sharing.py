"""`python -m hubbub.sharing`: the name under which brokers of every release start the NATS link."""

from hubbub.apps.nats_link.__main__ import main

if __name__ == "__main__":
    main()
