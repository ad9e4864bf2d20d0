"""What each node of a run says, as pieces of text, whether or not its tokens reach this reader."""

from retinue.kernel import events as e
from retinue.kernel.messages import as_text
from retinue.kernel.state import ROOT


class Speech:
    """Tokens are missing where another process drives, on a replay, under a guard, and for a team or a workflow."""

    def __init__(self) -> None:
        self.voices = {ROOT}
        """The nodes whose text is the run's own: the root, and delegates whose answer is passed through to it."""
        self._said: dict[str, int] = {}
        self._passing: dict[str, str] = {}

    def read(self, event: e.Event) -> str:
        """The text that this event adds to its node. After a `model.failed`, that attempt's text is void."""
        said = self._said
        match event:
            case e.NodeToken():
                said[event.node_id] = event.offset + len(event.token)
                return event.token
            case e.ModelStarted() | e.ModelFailed():
                said[event.node_id] = 0
            case e.Event(sealed=True):  # The operator is shown these, but they may never be anybody's answer.
                pass
            case e.ModelCompleted(text=str()):
                known, said[event.node_id] = said.get(event.node_id, 0), len(event.text)
                return event.text[known:]
            case e.NodeStarted(pass_through=True, parent_id=str(parent)):
                self._passing[event.node_id] = parent
                if parent in self.voices:
                    self.voices.add(event.node_id)
            case e.NodeCompleted():
                if event.node_id in self._passing and event.node_id in self.voices:
                    said[self._passing[event.node_id]] = 1
                return "" if said.pop(event.node_id, 0) else as_text(event.output)
        return ""
