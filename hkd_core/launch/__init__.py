"""Runs a job under torchrun, with a process for each device. Linux only.

the job's host ◀── `launcher` ──starts──▶ `agent` (torchrun) ──starts──▶ `rank` × N
                       ▲────────────────── a Unix socket ──────────────────┘
"""
