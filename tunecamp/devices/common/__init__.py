"""The code that several backends share. It imports torch, so only workers load its modules."""
