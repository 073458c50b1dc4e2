"""Answers a jail's questions from desktop notifications. It needs notify-send 0.8 or newer.

Usage: python3 ask_on_desktop.py JAIL
"""

import html
import json
import subprocess
import sys
import threading

JAIL = sys.argv[1]
COMMANDS = {"once": ["allow", "--once"], "allow": ["allow"], "deny": ["deny"]}
BUTTONS = ["--action=once=Allow once", "--action=allow=Allow for this run", "--action=deny=Deny"]
open_questions = set()


def ask(question):
    # The jail chooses these words, so they must be neither markup nor options.
    title = f"Connect to {question['rule']}?"
    body = html.escape(f"Asked for by {question['program']!a}")
    expiry = f"--expire-time={question['seconds'] * 1000}"
    notify = ["notify-send", "--app-name=netjail", expiry, *BUTTONS, "--", title, body]
    button = subprocess.run(notify, stdout=subprocess.PIPE, text=True).stdout.strip()
    if button == "deny" and question["host"] == question["address"]:
        return  # denying an address would shut out allowed names too, so let the question lapse
    if button in COMMANDS and question["question"] in open_questions:
        subprocess.run(["netjail", *COMMANDS[button], "--", question["jail"], question["rule"]])


with subprocess.Popen(["netjail", "watch", "--json", JAIL], stdout=subprocess.PIPE) as watch:
    for event in map(json.loads, watch.stdout):
        if event["event"] == "question":
            open_questions.add(event["question"])
            threading.Thread(target=ask, args=[event], daemon=True).start()
        elif event["event"] == "answer":
            open_questions.discard(event["question"])
sys.exit(watch.returncode)
