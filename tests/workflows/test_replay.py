"""Any durable program gives the output of its plain form, however often it is suspended or crashed."""

import itertools
from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from meshgate.testing import run
from tests.workflows.scenery import HOUR, PEERS, done, durable, fail, note, note_later

MOVES = st.lists(
    st.tuples(
        st.sampled_from(["step", "sleep", "ask", "start", "question", "say", "report", "fail"]),
        st.sampled_from("ab"),
    ),
    min_size=1,
    max_size=8,
)


def plain_form(moves):
    def flow(turn):
        for move, word in moves:
            try:
                value = call(turn, move, word, note)
            except KeyError as error:
                value = error.args[0]
            yield f"{getattr(value, 'text', value)};"

    return flow


def async_form(moves):
    async def flow(turn):
        for move, word in moves:
            try:
                value = call(turn, move, word, note_later)
                value = value if move in ("say", "report") else await value
            except KeyError as error:
                value = error.args[0]
            yield f"{getattr(value, 'text', value)};"

    return flow


def call(turn, move, word, step):
    return {
        "step": lambda: turn.step(step, word),
        "fail": lambda: turn.step(fail, word),
        "sleep": lambda: turn.sleep(HOUR),
        "ask": lambda: turn.ask("shout", word),
        "start": lambda: turn.start("shout", word).result(),
        "question": lambda: turn.question(word),
        "report": lambda: turn.progress(word),
        "say": lambda: word,
    }[move]()


@settings(max_examples=60)
@given(MOVES, st.sampled_from([plain_form, async_form]), st.booleans())
def test_any_program_does_each_thing_once_and_says_each_thing_once(moves, form, crash):
    done.clear()
    effects, said, answers = [], "", itertools.count()
    for move, word in moves:
        if move in ("step", "fail", "ask", "start"):
            effects.append(word if move in ("step", "fail") else f"shout {word}")
        by_move = {"step": f"{word}#{len(effects)}", "ask": word.upper(), "say": word}
        by_move |= {"fail": by_move["step"], "start": by_move["ask"]}
        said += f"{next(answers) if move == 'question' else by_move.get(move)};"
    result = run(durable(form(moves)), peers=PEERS, answers=map(str, range(8)), crash=crash)
    assert (result.check().text, done) == (said, effects)
    assert result.progress == [word for move, word in moves if move == "report"]
    assert result.waited == timedelta(hours=sum(move == "sleep" for move, _ in moves))
    assert result.runs > sum(move in ("sleep", "ask", "start", "question") for move, _ in moves)
