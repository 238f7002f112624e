"""What is limited, and for whom: policies, rules and identities."""
