# Runs the `service` command of the installed gateway, or else of this checkout.
# Keep this file ASCII: Windows PowerShell 5.1 reads it in the ANSI code page.
param([string]$Action, [string]$Config, [string]$StateDir,
    [switch]$DryRun, [switch]$Now, [switch]$ReadOnly)

$arguments = @('service', $Action, '--manager', 'schtasks')
if ($Config) { $arguments += '--config', $Config }
# In 5.1, a backslash at the end of an argument would escape its closing quote.
if ($StateDir) { $arguments += '--state-dir', $StateDir.TrimEnd('\') }
if ($DryRun) { $arguments += '--dry-run' }
if ($Now) { $arguments += '--now' }
if ($ReadOnly) { $arguments += '--read-only' }

foreach ($gateway in Get-Command agents-mcp-gateway -CommandType Application -ErrorAction Ignore) {
    & $gateway.Source @arguments
    exit $LASTEXITCODE
}
foreach ($python in Get-Command py, python, python3 -CommandType Application -ErrorAction Ignore) {
    # Each is tried, since `python` may be only the Microsoft Store's placeholder.
    & $python.Source -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>$null | Out-Null
    if ($LASTEXITCODE -eq 0) {
        & $python.Source (Join-Path $PSScriptRoot 'run.py') @arguments
        exit $LASTEXITCODE
    }
}
[Console]::Error.WriteLine('This needs Python 3.11 or later on the PATH.')
exit 1
