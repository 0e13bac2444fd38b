"""Work that spans tasks and time: children, journals, questions and schedules."""
