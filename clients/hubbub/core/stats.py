from hubbub.core.session import Session
from hubbub.steps import Steps


def stats(session: Session) -> Steps[None]:
    raise NotImplementedError
