"""Governs the tools of an agent that is built on the OpenAI Agents SDK."""
