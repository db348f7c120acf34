"""Posts ticket events to a webhook or to Slack."""
