from hubbub.core.session import Session
from hubbub.steps import Steps


def import_log(session: Session) -> Steps[None]:
    raise NotImplementedError
