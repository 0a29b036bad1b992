# Stops the gateway, and removes it from Task Scheduler.
#   powershell -ExecutionPolicy Bypass -File scripts\uninstall-task-scheduler.ps1 [-DryRun]
# Keep this file ASCII: Windows PowerShell 5.1 reads it in the ANSI code page.
[CmdletBinding(PositionalBinding = $false)]
param([string]$Config, [string]$StateDir, [switch]$DryRun, [switch]$Now)
& (Join-Path $PSScriptRoot 'service.ps1') -Action uninstall @PSBoundParameters
exit $LASTEXITCODE
