from hubbub.core.session import Session
from hubbub.steps import Steps


def grep(session: Session) -> Steps[None]:
    raise NotImplementedError
