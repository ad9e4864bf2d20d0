"""A completion's content: the replies of the run's own voice, with a blank line between them."""

from retinue.kernel import events as e
from retinue.kernel.messages import as_text
from retinue.server.problems import HttpError
from retinue.server.protocols.speech import Speech

GAP = "\n\n"


class Content:
    """With `streamed`, the text that `read` returns cannot be taken back."""

    def __init__(self, *, streamed: bool) -> None:
        self.stop: e.RunStopped | None = None
        self._streamed, self._speech = streamed, Speech()
        self._settled: list[str] = []
        self._reply: list[str] = []
        self._void, self._matched = "", 0
        """What was sent of a reply that then failed, and how much of it the next attempt has said again."""

    def read(self, event: e.Event) -> str:
        """The text to send for this event."""
        text, voices = self._speech.read(event), self._speech.voices
        if isinstance(event, e.NodeToken):
            return self._say(text) if text and event.node_id in voices else ""
        if isinstance(event, e.ModelCompleted | e.NodeCompleted) and event.node_id in voices:
            text = text and self._say(text)
            if self._reply and self._void:
                raise _restarted()
            self._settled += self._reply
            self._reply = []
            return text
        if isinstance(event, e.ModelFailed) and event.node_id in voices:
            if self._streamed:
                self._void, self._matched = self._void or "".join(self._reply), 0
            self._reply = []
        elif isinstance(event, e.RunStopped):
            self.stop = event
        return ""

    def remark(self, text: str) -> str:
        """Adds words of our own, and gives the text to send."""
        self._settled.append(text := GAP + text if self._settled or self._void else text)
        return text

    def whole(self) -> str:
        """An answer that is data comes alone, so that it can be parsed."""
        if isinstance(self.stop, e.RunCompleted) and not isinstance(self.stop.output, str):
            return as_text(self.stop.output)
        return "".join(self._settled)

    def _say(self, text: str) -> str:
        if self._settled and not self._reply:
            text = GAP + text
        self._reply.append(text)
        if not self._void:
            return text
        again = self._void[self._matched : self._matched + len(text)]
        if not text.startswith(again):
            raise _restarted()
        self._matched += len(again)
        if self._matched == len(self._void):
            self._void = ""
        return text[len(again) :]


def _restarted() -> HttpError:
    message = "the model's reply broke off, and its next differs, so the text so far is void. The run goes on."
    return HttpError(424, "reply_restarted", message)
