from netjail.audit.events import Event
from netjail.cli import watched_questions
from netjail.cli.watched_questions import PAUSE_SECONDS, WatchedQuestions


def test_between_two_questions_no_key_means_anything(monkeypatch, capsys):
    now, answered = [100.0], []
    monkeypatch.setattr(watched_questions.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(
        watched_questions,
        "answer_question",
        lambda _, question, *__: answered.append(question.rule),
    )
    questions = WatchedQuestions("7f3a9c1e", has_keyboard=True, can_save=False, saves=False)
    for number, rule in enumerate(["a.example:443", "b.example:443"]):
        questions.take(Event(event="question", rule=rule, details={"question": number}))
    questions.show_next()
    questions.take(Event(event="answer", details={"question": 0, "answer": "none"}))

    assert questions.show_next() == PAUSE_SECONDS
    questions.on_key("r")
    assert answered == [] and "b.example" not in capsys.readouterr().out

    now[0] += PAUSE_SECONDS
    questions.show_next()
    questions.on_key("s")  # there is no file to save to
    questions.on_key("r")
    assert answered == ["b.example:443"]
