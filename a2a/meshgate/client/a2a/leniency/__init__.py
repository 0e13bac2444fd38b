"""All that we forgive in other people's agents. What has one plain meaning is taken, and the rest is refused.

`spelling` and `cards` turn loose JSON into the strict types of `wire.a2a`. `output` finds an answer that is
not in the artifacts. `fallbacks` says what to try when a server lacks what its card promises.
"""
