# What a good answer is. Try it with: rubricgate score THIS_FILE outputs.jsonl
name: my-agent
version: 1

# The weights sum to 1. A required criterion vetoes an output, whatever its score.
criteria:
  answers: {weight: 0, required: true, check: not_blank}
  private: {weight: 0, required: true, check: no_pii}
  helps: {weight: 0.5, check: no_refusal}
  brief: {weight: 0.3, check: {word_count: {max: 150}}}
  finished: {weight: 0.2, check: no_placeholders}
  # To have a model judge a criterion, describe its levels and name the judge below.
  # correct:
  #   weight: 0.5
  #   1: Wrong, or beside the question.
  #   3: Right, but leaves out something that the user needs.
  #   5: Right and complete.
# judge: openai:gpt-6.1-terra

# A score takes the action of the highest floor that it reaches.
policy:
  0.9: accept
  0: {retry: 2, then: {fallback: "Sorry, we could not answer that."}}
