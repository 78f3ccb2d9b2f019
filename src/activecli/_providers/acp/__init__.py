"""Agents that speak the Agent Client Protocol: one adapter, and a profile for each agent."""
