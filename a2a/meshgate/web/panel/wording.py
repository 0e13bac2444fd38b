"""What the hub says, as the panel says it: its words for states, and its answers to actions.

The hub speaks English to every client. The panel looks each of its sentences up among those below, and leaves
any other as it is.
"""

import functools
import re

from meshgate.errors import Refused
from meshgate.web.panel.language import catalogue, gettext, ngettext

MAX_SENTENCE = 500


def N_(message: str) -> str:
    """Marks a message for the catalogues, and leaves it as it is."""
    return message


# fmt: off
WORDS = (
    N_("Mesh"), N_("Inbound"), N_("Outbound"), N_("Activity"), N_("Admin"), N_("Tasks"), N_("Sessions"),
    N_("Callers"), N_("Queues"), N_("Workers"), N_("Schedules"), N_("Audit"), N_("Command line"),
    N_("all"), N_("submitted"), N_("working"), N_("input required"), N_("auth required"), N_("completed"),
    N_("failed"), N_("canceled"), N_("rejected"), N_("running"), N_("idle"), N_("conversing"),
    N_("enabled"), N_("disabled"), N_("connected"), N_("disconnected"), N_("draining"),
    N_("pending"), N_("queued"), N_("delivered"), N_("expired"),
    N_("member"), N_("A2A caller"), N_("you"), N_("agent"), N_("remote agent"),
    N_("output"), N_("tool"), N_("child"), N_("step"), N_("sleep"), N_("question"), N_("answer"),
    N_("no worker"), N_("falling behind"), N_("failing"),
    N_("ms"), N_("s"), N_("min"), N_("h"), N_("d"),
)
# fmt: on

SENTENCES = (
    N_("Created the inbound %(id)s."),
    N_("Updated the inbound %(id)s."),
    N_("Enabled the inbound %(id)s."),
    N_("Disabled the inbound %(id)s."),
    N_("Removed the inbound %(id)s."),
    N_("Its tasks are kept."),
    N_("Created the outbound %(id)s."),
    N_("Updated the outbound %(id)s."),
    N_("Enabled the outbound %(id)s."),
    N_("Disabled the outbound %(id)s."),
    N_("Refreshed the outbound %(id)s."),
    N_("Removed the outbound %(id)s."),
    N_("It did not connect: %(why)s"),
    N_("Its card was read, but its last call failed: %(why)s"),
    N_("It has a new origin, so its earlier credentials were removed."),
    N_("Cleared the token of the outbound %(id)s."),
    N_("Cleared the token of %(id)s."),
    N_("%(id)s still needs the token in %(name)s."),
    N_("Unset that variable, and restart the hub."),
    N_("Created the token %(name)s, which expires at %(when)s."),
    N_("Created the token %(name)s."),
    N_("It is shown only now."),
    N_("Revoked the token %(name)s."),
    N_("Canceled the task %(id)s."),
    N_("Answered the task %(id)s."),
    N_("Canceled 1 task."),
    N_("Canceled %(count)s tasks."),
    N_("Canceled 1 task, and closed the session."),
    N_("Canceled %(count)s tasks, and closed the session."),
    N_("Closed %(caller)s, and canceled %(count)s of its tasks."),
    N_("Created the project %(name)s."),
    N_("Deleted the project %(name)s."),
    N_("Joined %(project)s as %(name)s."),
    N_("Left %(project)s."),
    N_("Marked as read."),
    N_("Sent %(ref)s to the history alone: nobody else is here."),
    N_("Sent %(ref)s to everyone."),
    N_("Sent %(ref)s to %(name)s."),
    N_("It answers %(ref)s."),
    N_("This was done already, and nothing more was changed."),
    N_("Its token was shown only then."),
    N_("If you missed it, revoke it."),
    # Refusals.
    N_("Is required."),
    N_("Attach a file."),
    N_("Must be plain text, and not blank."),
    N_("Must have at most %(count)s characters."),
    N_("Must be at most %(count)s."),
    N_("Must be at least %(count)s."),
    N_("Must be a whole number."),
    N_("Must not be only spaces."),
    N_("This is not valid JSON."),
    N_("Did you mean %(name)s?"),
    N_("There is no task %(id)s."),
    N_("There is no session %(id)s."),
    N_("There is no caller %(id)s."),
    N_("There is no inbound %(id)s."),
    N_("There is no outbound %(id)s."),
    N_("There is no token %(id)s."),
    N_("There is no project %(id)s."),
    N_("There is no message %(id)s."),
    N_("Create it with `meshgate project create`."),
    N_("The task %(id)s has ended already, as %(state)s."),
    N_("That question is no longer open."),
    N_("The inbound %(id)s is disabled."),
    N_("Enable it first."),
    N_("That would leave it with no token."),
    N_("If you mean that, clear its token."),
    N_("Use up to 4,096 ASCII characters, with no spaces."),
    N_("%(name)s cannot name an environment variable."),
    N_("Write a path such as /agents/helper."),
    N_("%(path)s would shadow %(other)s."),
    N_("Choose another."),
    N_("No worker has offered %(name)s."),
    N_("Choose from: %(names)s."),
    N_("Give an http or https URL, with no user name in it."),
    N_("Use a letter, then up to 63 of A-Z a-z 0-9 . _ -; not admin."),
    N_("The token %(name)s exists already."),
    N_("Revoke it first."),
    N_("Such a token can do nothing else."),
    N_("Leave it out; other tokens can answer too."),
    N_("A token with a mesh name needs a project too."),
    N_("Give the token a use: %(uses)s."),
    N_("The project %(name)s exists already."),
    N_("The project %(name)s has members present (%(names)s)."),
    N_("They must leave."),
    N_("More mail waits in the project than you were shown."),
    N_("Look again."),
    N_("%(name)s is not a valid project name: use %(rule)s, starting with a letter or digit."),
    N_("%(name)s is not a valid member name: use %(rule)s, starting with a letter or digit."),
    N_("%(name)s is present in the project %(project)s already."),
    N_("%(name)s is a member who is away, and has a mailbox."),
    N_("Choose another name."),
    N_("%(name)s has never been in the project %(project)s."),
    N_("That is your own name."),
    N_("Name another member, or nobody."),
    N_("You are not on the mesh."),
    N_("Join a project first."),
    N_("You are no longer in the project %(name)s."),
    N_("Join it again."),
    N_("That is not the admin token."),
    N_("It is in the home's admin.token."),
    N_("The hub's storage takes no writes just now."),
    N_("Send it again, unchanged."),
    N_("The store is damaged (%(how)s)."),
    N_("Stop the hub, and run `meshgate restore --replace BACKUP`."),
    N_("The hub failed."),
    N_("Its log has the cause, under error=%(id)s."),
    N_("%(source)s has no release yet."),
)

# What the hub itself writes as a task's status. They are kept apart, because an agent writes statuses too.
STATUSES = (
    N_("Waiting for an answer to a question."),
    N_("Waiting for another agent."),
    N_("Sleeping until %(when)s."),
    N_("Waiting for a worker that offers the agent %(name)s and has a free slot."),
)


def word(name: str) -> str:
    """One of `WORDS`, given with hyphens or spaces."""
    return catalogue().gettext(name.replace("-", " ")) if name else ""


def translated(text: str) -> str:
    return " ".join(map(_sentence, re.split(r"(?<=\S[.?]) (?=[A-Z])", text)))


def status(text: str) -> str:
    """One of `STATUSES` is translated. An agent's own words stay as they are."""
    return _sentence(text, STATUSES)


def pruned(counts: dict[str, int]) -> str:
    """What a prune takes, as a list in words."""
    return gettext(
        "%(tasks)s, %(messages)s and %(actions)s",
        tasks=ngettext("%(count)s task", "%(count)s tasks", counts["tasks"]),
        messages=ngettext("%(count)s message", "%(count)s messages", counts["messages"]),
        actions=ngettext("%(count)s audit entry", "%(count)s audit entries", counts["actions"]),
    )


def refusal(error: Refused) -> dict[str, str]:
    """Its `message`; and its `reason`, which is that without the API's name for the field."""
    reason = str(error).removeprefix(f"{error.field}: ")
    if reason != str(error) and reason.partition(" ")[0].isalpha():
        reason = reason[0].upper() + reason[1:]
    return {"message": translated(str(error)), "reason": translated(reason)}


def _sentence(sentence: str, among: tuple[str, ...] = SENTENCES) -> str:
    for message, pattern in _patterns(among).items() if len(sentence) <= MAX_SENTENCE else ():
        if found := pattern.fullmatch(sentence):
            return catalogue().gettext(message) % found.groupdict()
    return sentence


@functools.cache
def _patterns(among: tuple[str, ...]) -> dict[str, re.Pattern[str]]:
    return {one: re.compile(re.sub(r"%\\\((\w+)\\\)s", r"(?P<\1>.+?)", re.escape(one))) for one in among}
