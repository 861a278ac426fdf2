# Lab 4: the log is the session. An app runs a turn, reads the stored log back, and resumes it.
#   dsh --patch overlays/lab-4.yml
- id: app
  name: ./plugins/lab_replay.py
- id: lab-scripted-llm
  name: scripted-llm
- id: agent-default-model
  config: {provider: lab-scripted, model: lab-echo-1}
