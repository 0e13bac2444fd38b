from tests.support.queue_chaos import AGENTS, TROUBLES, QueueChaos


def test_every_accepted_task_but_the_poison_one_is_completed(start_hub):
    chaos = QueueChaos(start_hub(AGENTS), seed=1)
    for trouble in TROUBLES:
        chaos.round(trouble, 40)
    assert chaos.check() == {"COMPLETED": 160, "FAILED": 1}
