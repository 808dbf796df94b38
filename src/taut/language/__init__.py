"""Generating text. The network is compiled like any other model; this adds tokens, chat templates and sampling."""
