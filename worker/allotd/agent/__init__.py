"""`allotd agent`: runs one machine's tasks, each under a supervisor process that outlives the agent."""
