"""A few questions, one to a line, each with its answers side by side."""

from collections.abc import Mapping, Sequence

from textual.binding import Binding
from textual.message import Message

from trtviz.tui.cursor_list import CursorList
from trtviz.tui.lines import Line, Span, fit

LABEL_CELLS = 9


class Choices(CursorList):
    DEFAULT_CSS = "Choices { height: auto; }"
    BINDINGS = [
        Binding("left,h", "step(-1)", "Previous choice", show=False),
        Binding("right,l,space", "step(1)", "Next choice", show=False),
    ]

    class Changed(Message):
        """Another answer was picked."""

    def __init__(self, questions: Mapping[str, Sequence[str]]) -> None:
        super().__init__()
        self.questions = list(questions.items())
        self.answers = {label: answers[0] for label, answers in self.questions}
        self.styles.height = len(self.questions)

    @property
    def count(self) -> int:
        return len(self.questions)

    def background(self, index: int) -> str:
        return super().background(index) if self.has_focus else self.BACKGROUND

    def line(self, index: int, width: int) -> Line:
        label, answers = self.questions[index]
        line = [Span("▸ " if self.has_focus and index == self.cursor else "  ", "bold key")]
        line.append(Span(fit(label, LABEL_CELLS), "muted"))
        for number, answer in enumerate(answers):
            mark, role = ("●", "bold key") if answer == self.answers[label] else ("○", "")
            line.append(Span(f"{mark} {answer}  ", role, f"pick({index}, {number})"))
        return line

    def action_pick(self, question: int, number: int) -> None:
        label, answers = self.questions[question]
        self.answers[label] = answers[number % len(answers)]
        self.move_to(question)
        self.post_message(self.Changed())

    def action_step(self, direction: int) -> None:
        label, answers = self.questions[self.cursor]
        self.action_pick(self.cursor, answers.index(self.answers[label]) + direction)

    def action_move(self, lines: int) -> None:
        if self.cursor + lines < 0:
            self.screen.focus_previous()
        super().action_move(lines)
