# A good answer from retrieved sources. Its models need rubricgate[local].
# Download them once with: rubricgate warm-up THIS_FILE
#
# It reads two context keys: `prompt`, the question, and `sources`, the passages. The framework
# hooks supply both. In a plain function, call add_context(prompt=..., sources=...).
name: rag-answer
version: 1

# The weights sum to 1. A required criterion vetoes an output, whatever its score.
criteria:
  present: {weight: 0, required: true, check: not_blank}
  complete: {weight: 0, required: true, check: not_truncated}
  grounded: {weight: 0.7, required: true, check: {grounded: sources}}
  relevant: {weight: 0.3, required: true, check: {relevant: prompt}}

# Both models pass from 0.5, so this accepts every answer that no criterion vetoes.
policy:
  0.5: accept
  0: {retry: 2, then: {fallback: "Sorry, I could not find that in our documents."}}
