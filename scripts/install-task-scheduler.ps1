# Starts the gateway at login, with Task Scheduler.
#   powershell -ExecutionPolicy Bypass -File scripts\install-task-scheduler.ps1 [-DryRun]
# Keep this file ASCII: Windows PowerShell 5.1 reads it in the ANSI code page.
[CmdletBinding(PositionalBinding = $false)]
param([string]$Config, [string]$StateDir, [switch]$DryRun, [switch]$Now, [switch]$ReadOnly)
& (Join-Path $PSScriptRoot 'service.ps1') -Action install @PSBoundParameters
exit $LASTEXITCODE
