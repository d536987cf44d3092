from hubbub.core.session import Session
from hubbub.steps import Steps


def export(session: Session) -> Steps[None]:
    raise NotImplementedError
