{"version": 1, "question": "Which?", "options": [{"id": "access", "description": "access"}, {"id": "billing", "description": "billing"}], "learn": true, "cases": "agree.csv", "max_error": 0.1}
