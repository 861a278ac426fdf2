# Lab 1: watch a whole turn. lab-hello prints each event, and a scripted model really runs bash.
#   dsh --patch overlays/lab-1.yml "please greet"
- id: lab-hello
  name: ../packages/lab/lab_hello/src/lab_hello/__init__.py
- id: lab-scripted-llm
  name: scripted-llm
- id: agent-default-model
  config: {provider: lab-scripted, model: lab-echo-1}
