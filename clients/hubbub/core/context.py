from hubbub.core.session import Session
from hubbub.steps import Steps


def context(session: Session) -> Steps[None]:
    raise NotImplementedError
